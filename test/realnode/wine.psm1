# What Wine lacks. PowerShell loads this module at the first Get-CimInstance, and its functions then hide the cmdlets.

function Invoke-StandIn {
    services-standin.exe @args
    if ($LASTEXITCODE) { throw "services-standin.exe $($args[0]) failed" }
}

function Get-CimInstance($ClassName, $Filter) {
    $key = ($Filter -replace '^\w+=').Trim("'")
    switch ($ClassName) {
        Win32_Service { Invoke-StandIn describe $key | ConvertFrom-Json }
        Win32_Process { @{ CreationDate = (Get-Process -Id $key).StartTime } }
        Win32_OperatingSystem { @{ Version = [Environment]::OSVersion.Version.ToString(3) } }
        default { throw "there is no stand-in for $ClassName" }
    }
}

function Invoke-CimMethod($ClassName, $InputObject, $MethodName, $Arguments) {
    if ($MethodName -eq 'Change') {
        Invoke-StandIn change $InputObject.Name $Arguments.PathName
        return @{ ReturnValue = 0 }
    }
    $program, $rest = $Arguments.CommandLine -split ' ', 2
    @{ ReturnValue = 0; ProcessId = [Diagnostics.Process]::Start($program, $rest).Id }
}

function Start-Service($Name) {
    if ($Name -eq 'containerd') { Invoke-StandIn wrap $Name }
    Microsoft.PowerShell.Management\Start-Service -Name $Name -ErrorAction Stop
}

Export-ModuleMember -Function Get-CimInstance, Invoke-CimMethod, Start-Service
